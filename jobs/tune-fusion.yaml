# Fusion settings for a scene without truth:  distmvs tune jobs/tune-fusion.yaml
# Depth is computed once. Trials are scored by agreement with views and sparse points that are withheld from them.
kind: tune
scene: my-project
out: tuned-fusion            # then: distmvs run my-project OUT --config tuned-fusion/best.yaml
trials: 30
space:
  fusion.min_views: [1, 2, 3, 4, 5]
  fusion.min_confidence: {low: 0, high: 0.7}
  fusion.min_support: {low: 0.1, high: 2.5, log: true}
  fusion.max_disparity_error: {low: 0.2, high: 4, log: true}
