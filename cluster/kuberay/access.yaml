# How the pods reach storage. Bind this account to a cloud role that may use your bucket.
# For a store without roles, make the Secret distmvs-storage instead, as docs/clusters.md shows.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: distmvs
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/distmvs
    # On GKE: iam.gke.io/gcp-service-account: distmvs@my-project.iam.gserviceaccount.com
