# A cache that all pods share. The settings and the data are those of Dapr's state.redis, so an
# existing Component needs only its type changed. docs/redis.md lists every setting.
apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: vnext-state
spec:
  type: state.cache-aside
  version: v1
  metadata:
    - name: redisHost
      value: localhost:6379

    # - name: redisPassword
    #   secretKeyRef:
    #     name: redis
    #     key: password
    # - name: enableTLS
    #   value: "true"

    # Sentinel: redisHost lists the sentinels.
    # - name: failover
    #   value: "true"
    # - name: sentinelMasterName
    #   value: mymaster

    # Cluster: redisHost lists some of the nodes.
    # - name: redisType
    #   value: cluster

    # The most that this pod's copies of hot entries may take.
    # - name: memoryLimit
    #   value: 64Mi
