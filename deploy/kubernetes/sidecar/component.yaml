apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: cache
spec:
  type: state.cache-aside
  version: v1
  metadata:
    - name: redisHost
      value: redis:6379
    - name: redisPassword
      secretKeyRef:
        name: redis
        key: password
    - name: memoryLimit
      value: 64Mi
# Only apps that have the container. In any other pod, daprd would exit on this unknown type.
scopes:
  - shop
