# A quick look at one area of a large project:  distmvs submit jobs/preview.yaml
kind: run
scene: s3://my-bucket/city/project
out: s3://my-bucket/city/preview
settings:
  model: photometric
  max_size: 1000
  scene:
    box: [500200, 5400100, 500500, 5400400]   # xmin, ymin, xmax, ymax; or `polygon:` and a GeoJSON file's URL
  plan:
    sources: 4
