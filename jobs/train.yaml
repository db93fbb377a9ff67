# Adapt a network to your own photos, on four GPUs:  distmvs submit jobs/train.yaml
kind: train
out: s3://my-bucket/training/rmvsnet
workers: 4
gpus_per_worker: 1
cpus_per_worker: 3
settings:                    # as for distmvs train
  model: rmvsnet
  init: shipped
  data: [s3://my-bucket/city/run]   # a finished run; other kinds of data need `shared_folders`
  steps: 5000
  recipe:
    batch_size: 16           # of all workers together
    learning_rate: 0.001
