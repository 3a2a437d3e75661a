# A cache inside each pod, with nothing else to run. It is empty after a restart.
apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: local-cache
spec:
  type: state.cache-aside
  version: v1
  metadata:
    - name: inMemory
      value: "true"
    - name: memoryLimit
      value: 64Mi
