"""A tiny config for each architecture, by a name that starts with its `model_type`."""

WINDOW = {"sliding_window": 20}
HALF_WINDOWED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
GRANITE = {
    "attention_multiplier": 0.6,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED_EXPERT = EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
ROUTED = EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
LATENT = ROUTED | {
    "num_key_value_heads": 4,
    "head_dim": 4,
    "kv_lora_rank": 12,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 6,
    "v_head_dim": 10,
}
HYBRID = {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
DELTA_NET = HYBRID | {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
}
MAMBA = {
    "mamba_n_heads": 8,
    "mamba_d_head": 8,
    "mamba_d_state": 6,
    "mamba_n_groups": 2,
    "mamba_chunk_size": 16,
}
GEMMA_4 = WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 16,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "vocab_size_per_layer_input": 270,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 5.0,
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32, "rope_theta": 1e4}
LONG_ROPE = {
    "partial_rotary_factor": 0.5,
    "original_max_position_embeddings": 60,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e2,
        "short_factor": [1.0, 1.5],
        "long_factor": [2.0, 5.0],
    },
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

FUSED = {
    "llama": {},
    "llama with a window that it ignores": WINDOW | {"tie_word_embeddings": True},
    "mistral": WINDOW,
    "qwen2": WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {},
    "qwen3 past its context": {"max_position_embeddings": 32, "rope_parameters": YARN},
    "granite": GRANITE,
    "granitemoehybrid without experts or Mamba": GRANITE
    | MAMBA
    | {
        "layer_types": ["full_attention"] * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 48,
        "position_embedding_type": "rope",
    },
    "mistral3": {"text_config": {"model_type": "mistral", "sliding_window": None}, "vision_config": VISION},
    "idefics3": {"text_config": {"model_type": "llama"}, "vision_config": VISION, "pad_token_id": None},
}
NEVER_FUSED = {
    "gpt2": {},
    "olmo2": {},
    "diffllama": {},  # it attends twice to the same keys, with other values
    "smollm3": {"no_rope_layers": [1, 0]},
    "ministral3": {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.5}, "max_position_embeddings": 256},
    "phi3": LONG_ROPE,
    "gemma2": HALF_WINDOWED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gemma3": {"text_config": HALF_WINDOWED | {"query_pre_attn_scalar": 4}, "vision_config": VISION},
    "gemma4": {"text_config": GEMMA_4 | {"pad_token_id": 0}},
    "gemma4_unified": {"text_config": HALF_WINDOWED | {"global_head_dim": 16, "pad_token_id": 0}},
    "gemma4_text with experts": GEMMA_4
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
    "gpt_oss": HALF_WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "granitemoe": GRANITE | {"num_local_experts": 4},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": EXPERTS | {"num_experts": 4},
    "glm4_moe": ROUTED,
    "deepseek_v2": LATENT | {"q_lora_rank": None},
    "deepseek_v3": LATENT | {"q_lora_rank": 16},
    "qwen3_next": DELTA_NET | SHARED_EXPERT,
    "qwen3_5": {"text_config": DELTA_NET, "vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2}},
    "qwen3_5_moe_text": DELTA_NET | SHARED_EXPERT,
    "granitemoehybrid": GRANITE | HYBRID | MAMBA | {"num_local_experts": 4, "shared_intermediate_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "nemotron_h": EXPERTS
    | {
        "num_hidden_layers": 4,
        "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 8,
        "ssm_state_size": 6,
        "n_groups": 2,
        "chunk_size": 16,
        "n_routed_experts": 4,
        "moe_shared_expert_intermediate_size": 16,
    },
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
}
ARCHITECTURES = FUSED | NEVER_FUSED


def model_type(name):
    return name.split()[0]
