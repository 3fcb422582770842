# Two models on a running cluster of GPU nodes: `serve deploy examples/multi_gpu.yaml`.
# Every node needs gramserve, Ray's token and GRAMSERVE_API_KEY. docs/guides/gpus.md has the steps.
http_options:
  host: 0.0.0.0
  port: 8000

controller_options:
  runtime_env:
    env_vars:
      # cluster.yaml says what these are for.
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH: deployments.serve_compat.haproxy.install
      RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
      RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S: "1"
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.ingress.proxy.middlewares

applications:
  - name: gramserve
    import_path: deployments.app:build
    args:
      models:
        - id: Qwen/Qwen3-8B
          name: qwen
          num_gpus: 1
          num_cpus: 2
          max_batch_size: 128
          default_max_tokens: 8192  # room to think
          autoscaling_config: {min_replicas: 2, max_replicas: 14}

        # It rests at zero. The first request waits for a replica to start.
        - id: mistralai/Mistral-Nemo-Instruct-2407
          name: nemo
          num_gpus: 1
          num_cpus: 2
          autoscaling_config: {min_replicas: 0, max_replicas: 2, downscale_to_zero_delay_s: 1800}

      compilers:
        workers: 4
        autoscaling_config: {min_replicas: 2, max_replicas: 8}
      ingress:
        autoscaling_config: {min_replicas: 2, max_replicas: 16}
