# A training's settings:  distmvs submit jobs/tune-training.yaml
# Each trial is a short training. ASHA stops those that are behind at a validation.
kind: tune-training
out: s3://my-bucket/training/tuned
trials: 20
gpus_per_trial: 1
settings:
  model: rmvsnet
  init: shipped
  data: [s3://my-bucket/city/run]
  steps: 1000
  validate_every: 125
space:
  recipe.learning_rate: {low: 0.0001, high: 0.01, log: true}
  recipe.optimiser: [muon, adamw]
  recipe.batch_size: [4, 8, 16]
