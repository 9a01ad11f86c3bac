# kubectl apply -k docker, once the secret that docs/fleet.md describes is there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sayline
resources:
  - kubernetes/haproxy.yaml
  - kubernetes/media.yaml
  - kubernetes/workers.yaml
configMapGenerator:
  - name: haproxy
    files: [haproxy.cfg]
images:
  # Where you have pushed sayline:cpu and sayline:cuda.
  - {name: sayline, newName: registry.example.com/sayline}
