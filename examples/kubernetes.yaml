# vLLM on four Sparks. Put in your image and model, and then:
#   kubectl label nodes BOX1 BOX2 BOX3 BOX4 arx-job=vllm
#   kubectl apply -f kubernetes.yaml
# The first box by name takes requests on port 8000. The cluster needs NVIDIA's device plugin.
# This fits Kubernetes' schema, but it has not been run on a cluster.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: arx-vllm
spec:
  selector:
    matchLabels:
      app: arx-vllm
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100% # old and new pods cannot make one job
  template:
    metadata:
      labels:
        app: arx-vllm
    spec:
      nodeSelector:
        arx-job: vllm
      hostNetwork: true # arx needs the box's own interfaces
      hostIPC: true
      terminationGracePeriodSeconds: 60
      containers:
        - name: vllm
          image: your/image-arx
          command: [arx, run, --boxes, "4", --]
          args: [vllm, serve, org/name, --tensor-parallel-size, "4"]
          securityContext:
            # For /dev/infiniband, and to pin memory. An RDMA device plugin and IPC_LOCK can take its place.
            privileged: true
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - name: models
              mountPath: /root/.cache/huggingface
      volumes:
        - name: models
          hostPath:
            path: /var/cache/huggingface
            type: DirectoryOrCreate
