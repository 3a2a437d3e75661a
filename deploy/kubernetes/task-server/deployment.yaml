apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-aside
spec:
  replicas: 2
  selector:
    matchLabels:
      app: cache-aside
  template:
    metadata:
      labels:
        app: cache-aside
      annotations:
        dapr.io/enabled: "true"
        dapr.io/app-id: cache-aside
        dapr.io/app-port: "3580"
        # As a native sidecar, daprd would start first and find no socket.
        dapr.io/enable-native-sidecar: "false"
        dapr.io/config: cache-aside
        dapr.io/app-token-secret: cache-aside-app-token
        dapr.io/volume-mounts-rw: dapr-sockets:/tmp/dapr-components-sockets
        dapr.io/block-shutdown-duration: 10s
    spec:
      # A pod needs one ordinary container, so this is no native sidecar. daprd is injected after it,
      # and the kubelet starts daprd only when the hook below has ended.
      containers:
        - name: cache-aside
          image: dapr-cache-aside
          args: [serve, --tasks, /tasks, --state-dir, /state/init]
          lifecycle:
            postStart:
              sleep: {seconds: 1}
          env:
            - name: APP_API_TOKEN
              valueFrom:
                secretKeyRef:
                  name: cache-aside-app-token
                  key: token
          ports:
            - name: cache-admin
              containerPort: 3581
          livenessProbe:
            httpGet: {path: /healthz, port: cache-admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: cache-admin}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: dapr-sockets, mountPath: /tmp/dapr-components-sockets}
            - {name: cache-aside-state, mountPath: /state}
            - {name: cache-aside-tasks, mountPath: /tasks, readOnly: true}
      volumes:
        - name: dapr-sockets
          emptyDir: {}
        - name: cache-aside-state
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        - name: cache-aside-tasks
          configMap: {name: cache-aside-tasks}
