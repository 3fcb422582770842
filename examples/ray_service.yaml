# For KubeRay: `kubectl apply -f examples/ray_service.yaml`.
# It needs an image with gramserve installed, and a secret `gramserve` with the key `api-key`.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: gramserve
spec:
  serveConfigV2: |
    applications:
      - name: gramserve
        import_path: deployments.app:build
        args:
          models:
            - id: Qwen/Qwen3-8B
              name: qwen
              num_gpus: 1  # the GPU group may be at zero, with nothing to count
              num_cpus: 2
              autoscaling_config: {min_replicas: 1, max_replicas: 8}
  rayClusterConfig:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/gramserve:0.1.0
              env: &env
                - name: GRAMSERVE_API_KEY
                  valueFrom:
                    secretKeyRef: {name: gramserve, key: api-key}
              ports:
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
                - {name: dashboard, containerPort: 8265}
                - {name: gcs-server, containerPort: 6379}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 330  # a replica has five minutes to finish its requests
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
