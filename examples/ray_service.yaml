# For KubeRay 1.6 or later: `kubectl apply -f examples/ray_service.yaml`.
# It needs a secret `gramserve` with the key `api-key`, and the Dockerfile's image, built with DEVICE=gpu.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: gramserve
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0}  # so the ingress refuses to start without the key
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
    # Ray needs a token. KubeRay makes one, gives it to every pod, and sends it with its own calls.
    authOptions: {mode: token}
    rayVersion: "2.61.0"  # the image's. KubeRay refuses `authOptions` without it
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          terminationGracePeriodSeconds: &grace 330  # longer than the drain below
          containers:
            - name: head
              image: &image registry.example.com/gramserve:0.1.0
              env: &env
                - name: GRAMSERVE_API_KEY
                  valueFrom:
                    secretKeyRef: {name: gramserve, key: api-key}
                # A pod that is deleted gives its requests five minutes to finish. Ray's default is 30 s.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "300"}
                # Keeps stalled uploads and odd request ids out of Serve.
                - name: RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH
                  value: deployments.ingress.proxy.middlewares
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
            terminationGracePeriodSeconds: *grace
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
