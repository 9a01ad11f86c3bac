# One replica, so that it sees every utterance, and so knows which worker is the emptiest.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haproxy
spec:
  replicas: 1
  selector:
    matchLabels: {app: sayline-haproxy}
  template:
    metadata:
      labels: {app: sayline-haproxy}
    spec:
      # The variables of the service `media` or `worker` must not be taken for ours.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The image stops by SIGUSR1, which lets open sockets finish.
      terminationGracePeriodSeconds: 615
      securityContext: {runAsNonRoot: true, runAsUser: 99, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            # In full, since HAProxy tries no search domains.
            - {name: WORKER_DNS, value: "worker.$(NAMESPACE).svc.cluster.local:8000"}
            - {name: MEDIA_0, value: "media-0.media.$(NAMESPACE).svc.cluster.local:8000"}
            - {name: MEDIA_1, value: "media-1.media.$(NAMESPACE).svc.cluster.local:8000"}
            - {name: MEDIA_2, value: "media-2.media.$(NAMESPACE).svc.cluster.local:8000"}
            - {name: MEDIA_3, value: "media-3.media.$(NAMESPACE).svc.cluster.local:8000"}
          ports: [{name: clients, containerPort: 8000}, {name: workers, containerPort: 9000}]
          resources:
            requests: {cpu: "1", memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}]
          readinessProbe: {tcpSocket: {port: clients}, initialDelaySeconds: 2, periodSeconds: 2}
          livenessProbe: {tcpSocket: {port: clients}}
          lifecycle:
            # Until the services have stopped sending new connections here.
            preStop: {exec: {command: [sleep, "5"]}}
      volumes: [{name: config, configMap: {name: haproxy}}]
---
# Put your ingress, with TLS, in front of this.
apiVersion: v1
kind: Service
metadata:
  name: clients
spec:
  selector: {app: sayline-haproxy}
  ports: [{name: http, port: 8000}]
---
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  selector: {app: sayline-haproxy}
  ports: [{name: http, port: 9000}]
