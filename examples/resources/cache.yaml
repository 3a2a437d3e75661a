# Each app has its own entries here, under its own key prefix. Tags are shared by all of them.
apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: cache
spec:
  type: state.cache-aside
  version: v1
  metadata:
    - name: redisHost
      value: localhost:6379
scopes:
  - shop
  - invalidator
