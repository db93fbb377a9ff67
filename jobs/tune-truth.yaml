# F1 against truth, on several scenes at once:  distmvs tune jobs/tune-truth.yaml
kind: tune
scenes:
  - {scene: town, truth: town}                       # from: distmvs synth town
  - {scene: yard, truth: yard-scan.laz, tolerance: 0.02}
out: tuned
trials: 40
settings:                    # the starting point, and all that is not searched
  max_size: 1600
space:
  plan.neighbours: [6, 10, 16]
  fusion.min_views: {low: 2, high: 4}                # whole numbers, since the setting takes no others
  fusion.min_support: {low: 0.1, high: 2, log: true}
  fusion.max_disparity_error: {low: 0.3, high: 3, log: true}
