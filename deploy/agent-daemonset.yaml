# An agent on every node. Put your own image below (see Containerfile), then:
#   kubectl apply -f agent-daemonset.yaml
#   kubectl -n whyslow create secret generic whyslow-agent --from-literal=server=URL --from-literal=token=WRITE_TOKEN
apiVersion: v1
kind: Namespace
metadata:
  name: whyslow
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: whyslow-agent
  namespace: whyslow
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: whyslow-agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: whyslow-agent }
    spec:
      # Without it, the kernel does not say which process a sample is of.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: whyslow-fleet
          imagePullPolicy: IfNotPresent
          args: [agent, --spool, /spool, --label, "host=$(NODE_NAME)"]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: WHYSLOW_SERVER
              valueFrom: { secretKeyRef: { name: whyslow-agent, key: server } }
            - name: WHYSLOW_TOKEN
              valueFrom: { secretKeyRef: { name: whyslow-agent, key: token } }
          securityContext:
            # Capabilities alone leave AppArmor and SELinux between it and other containers' binaries.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: { cpu: 20m, memory: 150Mi }
            limits: { memory: 512Mi }
          volumeMounts:
            - { name: spool, mountPath: /spool }
            # Only the files' names are read, for those of pods and containers.
            - { name: container-names, mountPath: /var/log/containers, readOnly: true }
      volumes:
        - name: spool
          hostPath: { path: /var/lib/whyslow-agent, type: DirectoryOrCreate }
        - name: container-names
          hostPath: { path: /var/log/containers, type: DirectoryOrCreate }
