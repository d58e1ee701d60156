# The same install as the Helm chart's defaults. Apply ../crds first, with --server-side.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: paceline
resources:
  - namespace.yaml
  - operator.yaml
  - cluster.yaml
# To use your own image: kustomize edit set image paceline=REPOSITORY:TAG
