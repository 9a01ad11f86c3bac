# A StatefulSet, because a call's id names its node: the pods are media-0, media-1 and so on.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: media
spec:
  serviceName: media
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sayline-media}
  template:
    metadata:
      labels: {app: sayline-media}
    spec:
      # A service's variables could be taken for options.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 615
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: media
          image: sayline:cpu
          env:
            - {name: SAYLINE_WORKER, value: "http://workers:9000"}
            - {name: SAYLINE_PROCESSES, value: "2"}
            - {name: SAYLINE_MAX_CALLS, value: "64"}
            - {name: SAYLINE_RTC_PORT, value: "40000"}
            - {name: SAYLINE_DRAIN_TIMEOUT, value: "600"}
            - {name: SAYLINE_LOG_FORMAT, value: json}
            - name: SAYLINE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Callers, or your TURN server, must be able to reach this address.
            - name: SAYLINE_PUBLIC_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: SAYLINE_API_KEY
              valueFrom: {secretKeyRef: {name: sayline, key: api-key}}
            - name: SAYLINE_WORKER_SECRET
              valueFrom: {secretKeyRef: {name: sayline, key: worker-secret}}
          ports:
            - {name: http, containerPort: 8000}
            # One for each process. They also keep two of these pods off one machine.
            - {name: audio-0, containerPort: 40000, hostPort: 40000, protocol: UDP}
            - {name: audio-1, containerPort: 40001, hostPort: 40001, protocol: UDP}
          # No CPU limit, since a throttled process sends its packets late.
          resources:
            requests: {cpu: "4", memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: cache, mountPath: /cache}, {name: voices, mountPath: /data}]
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          # Not /health, which also fails while the workers are down: a restart would drop calls.
          startupProbe: {httpGet: {path: /openapi.json, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /openapi.json, port: http}, timeoutSeconds: 5, failureThreshold: 6}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: voices, persistentVolumeClaim: {claimName: voices}}
---
# The nodes share one SQLite file, so its storage must have working POSIX locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: voices
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: media
spec:
  clusterIP: None
  # A node that is draining must still be found, for its own calls' requests.
  publishNotReadyAddresses: true
  selector: {app: sayline-media}
  ports: [{name: http, port: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: media
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sayline-media}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: media
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: media}
  minReplicas: 2
  # As many as HAProxy is told of.
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: sayline_calls_active}
        target: {type: AverageValue, averageValue: "40"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 900}
