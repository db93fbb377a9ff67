# A city on S3, with GPUs that come and go:  distmvs submit jobs/city.yaml --detach
# The nodes reach the bucket through their role. After an interruption, submit it again.
kind: run
scene: s3://my-bucket/city/project
out: s3://my-bucket/city/run
settings:
  runtime:
    gpus_per_actor: 1        # needed here: a cluster that scales from zero shows no GPU at the start
    max_actors: 32           # the most GPUs to ask the autoscaler for
    cache_mb: 4000
    scratch_mb: 40000
    wait_seconds: 3600       # spot machines can be slow to come
