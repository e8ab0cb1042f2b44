# A run on Kubernetes, for the KubeRay operator (1.5.1 or later). Build the Dockerfile, push it to a
# private registry, fill in each CHANGE_ME, and `kubectl apply -f rayjob.yaml`. The mirror's
# credentials may go in a secret called troupe. A job that is restarted resumes from the mirror.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: troupe
spec:
  entrypoint: >-
    troupe train pong-impala --or-resume out=/runs/pong-impala cluster.address=auto actors.max=64
    checkpoint.mirror=s3://CHANGE_ME_BUCKET/runs metrics.host=0.0.0.0 metrics.port=9464
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 180} # With v1, idle pods stay.
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        metadata:
          labels: {app: troupe, run: pong-impala} # The dashboard and the alerts go by `run`.
          annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
        spec:
          containers:
            - name: head
              image: &image CHANGE_ME_REGISTRY/troupe:0.4.0
              envFrom: [{secretRef: {name: troupe, optional: true}}]
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
    workerGroupSpecs:
      - groupName: actors
        replicas: 0
        minReplicas: 0
        maxReplicas: 100
        rayStartParams: {}
        template:
          metadata:
            labels: {app: troupe}
          spec:
            # Add your cloud's nodeSelector and toleration for spot nodes here.
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 12Gi}
---
# Only this namespace may reach the pods. The operator and Prometheus get one port each.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: troupe
spec:
  podSelector: {matchLabels: {app: troupe}}
  ingress:
    - from: [{podSelector: {}}]
    - from: [{namespaceSelector: {}}]
      ports: [{port: 8265}, {port: 9464}]
