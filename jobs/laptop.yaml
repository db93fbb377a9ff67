# A small project on this machine:  distmvs submit jobs/laptop.yaml --here
kind: run
scene: my-project            # COLMAP, OpenDroneMap, Metashape, nerfstudio, MVSNet, or photos alone
out: my-project-run
settings:
  max_size: 2000             # pixels on the long side; the time follows the number of pixels
  runtime:
    cache_mb: 300            # for each actor
