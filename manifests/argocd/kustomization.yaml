# Add this folder to the `components` of the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options: {disableNameSuffixHash: true}
    files:
      - resource.customizations.health.paceline.dev_BrokerCluster=health.lua
      - resource.customizations.health.paceline.dev_Topic=health.lua
      - resource.customizations.health.paceline.dev_Mirror=health.lua
      - resource.customizations.health.paceline.dev_Reassignment=health.lua
      - resource.customizations.health.paceline.dev_BrokerUser=health.lua
