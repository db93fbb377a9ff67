# One job on a cluster of its own, which is deleted afterwards. Apply access.yaml first, and then:
#   kubectl create configmap distmvs-job --from-file=job.yaml=jobs/city.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distmvs-job
spec:
  entrypoint: distmvs submit /job/job.yaml --here
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  backoffLimit: 2                  # each retry has a new cluster, and goes on from storage
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token                  # KubeRay makes the token, and keeps it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP       # the dashboard is reached through kubectl port-forward
      rayStartParams:
        num-cpus: "0"              # the head runs the driver and no actors
      template:
        spec:
          serviceAccountName: distmvs
          containers:
            - name: head
              image: distmvs:0.1.0   # here and below: the name that you pushed it under
              envFrom:
                - secretRef: {name: distmvs-storage, optional: true}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts:
                - {name: job, mountPath: /job, readOnly: true}
          volumes:
            - {name: job, configMap: {name: distmvs-job}}
    workerGroupSpecs:
      - groupName: gpu             # depth, training
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: distmvs
            nodeSelector:
              karpenter.sh/capacity-type: spot   # on GKE: cloud.google.com/gke-spot: "true"
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: distmvs:0.1.0
                envFrom:
                  - secretRef: {name: distmvs-storage, optional: true}
                resources:
                  requests: {cpu: "3", memory: 12Gi, ephemeral-storage: 50Gi}
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
      - groupName: cpu             # fusion, tuning
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: distmvs
            containers:
              - name: worker
                image: distmvs:0.1.0
                envFrom:
                  - secretRef: {name: distmvs-storage, optional: true}
                resources:
                  requests: {cpu: "8", memory: 24Gi, ephemeral-storage: 100Gi}
                  limits: {cpu: "8", memory: 24Gi}
