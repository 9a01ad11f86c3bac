apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: sayline-worker}
  strategy:
    # There may be no spare card for a new worker until an old one has gone.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app: sayline-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # A service's variables could be taken for options.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 45
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: sayline:cuda
          args: [worker]
          env:
            - {name: SAYLINE_ENGINE, value: orpheus}
            - {name: SAYLINE_LOG_FORMAT, value: json}
            - name: SAYLINE_WORKER_SECRET
              valueFrom: {secretKeyRef: {name: sayline, key: worker-secret}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: sayline, key: hf-token, optional: true}}
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: cache, mountPath: /cache}]
          # An hour, to download the model.
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, failureThreshold: 720}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          # A worker restarts its own engine. This is for when that has not helped in ten minutes.
          livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 20, failureThreshold: 30}
      volumes: [{name: cache, emptyDir: {}}]
---
# An address for each worker that is ready, which HAProxy looks up.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  selector: {app: sayline-worker}
  ports: [{name: http, port: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sayline-worker}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: sayline_engine_seats_used}
        # Make this about half of the streams that `sayline bench engine` finds on your card.
        target: {type: AverageValue, averageValue: "64"}
  behavior:
    # A model takes minutes to load, so a worker is not given up lightly.
    scaleDown: {stabilizationWindowSeconds: 900}
