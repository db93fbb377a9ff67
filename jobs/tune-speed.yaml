# Quality against time, on a sample of a city:  distmvs submit jobs/tune-speed.yaml
# Look at tradeoffs.svg, and take best.yaml or any file in front/.
kind: tune
scene: s3://my-bucket/city/project
out: s3://my-bucket/city/tuned
sample_views: 36
time_weight: 2               # halving the time is worth 2 points of quality
trials: 40
parallel_trials: 8
cpus_per_trial: 4
space:
  model: [photometric, rmvsnet, patchmatch-rl]
  max_size: [1600, 2400, 3200]
  plan.sources: {low: 2, high: 8}
  refine.enabled: [true, false]
