"""What `arx run --deterministic` and `--overlap` load into vLLM and SGLang. docs/serving.md is the manual."""
