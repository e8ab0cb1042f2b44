# A run on Kubernetes, for the KubeRay operator (1.4 or later). Build the Dockerfile, push it to a
# private registry, fill in each CHANGE_ME, and then:
#   kubectl create secret generic troupe --from-literal=RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   kubectl apply -f rayjob.yaml
# Put the mirror's credentials in the same secret. A job that is restarted resumes from the mirror.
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
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image CHANGE_ME_REGISTRY/troupe:0.2.0
          envFrom: &secrets [{secretRef: {name: troupe}}]
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 180, envFrom: *secrets}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        metadata:
          labels: {app: troupe}
          annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
        spec:
          containers:
            - name: head
              image: *image
              envFrom: *secrets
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
                envFrom: *secrets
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
