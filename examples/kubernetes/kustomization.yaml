# Three members and two gateways. docs/deploying.md has the steps, and makes the Secret that the pods wait for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lanemq

# Build the image from the Dockerfile, push it to your registry, and name it here.
images:
  - name: lanemq
    newName: registry.example/lanemq
    newTag: build-1

resources:
  - members.yaml
  - gateways.yaml
  - network-policy.yaml

# A changed file gives its ConfigMap a new name, and so restarts the pods that use it, one at a time.
configMapGenerator:
  - name: lanemq-member
    files:
      - lanemq.toml=member.toml
  - name: lanemq-gateway
    files:
      - lanemq.toml=gateway.toml
