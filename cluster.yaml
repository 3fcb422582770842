# Start with `gramserve serve --config cluster.yaml`, or `serve run cluster.yaml`. Every setting is in docs/reference/config.md.
http_options:
  # A host other than loopback needs GRAMSERVE_API_KEY.
  host: 127.0.0.1
  port: 8000

controller_options:
  runtime_env:
    env_vars:
      # HAProxy passes requests straight to the ingress. The callback keeps its ports and files private.
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH: deployments.serve_compat.haproxy.install
      # The ingress counts its requests itself, and HAProxy tries another when one is stopping.
      RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
      RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S: "1"
      # Keeps stalled uploads and odd request ids out of Serve.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.ingress.proxy.middlewares
      # An idle controller polls ten times a second, and on a small machine each poll stalls the model's step.
      RAY_SERVE_CONTROL_LOOP_INTERVAL_S: "0.5"
      RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
      # On a busy machine, the proxy needs more than Serve's 15 s to start.
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "60"

applications:
  - name: gramserve
    import_path: deployments.app:build
    args:
      models:
        # Runs on two CPU cores, and on a GPU when the cluster has one.
        - id: ibm-granite/granite-4.0-350m

        # Smaller and faster, but less often right. It starts when a request names it.
        - id: HuggingFaceTB/SmolLM2-135M-Instruct
          num_gpus: 0
          autoscaling_config: {min_replicas: 0}

        # A larger model (see docs/reference/models.md), from the hub or a folder, which requests call "qwen":
        # - id: Qwen/Qwen2.5-7B-Instruct
        #   name: qwen
        #   max_model_len: 32768
