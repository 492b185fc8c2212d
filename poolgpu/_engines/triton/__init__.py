"""The Triton engine. README.md in this folder follows a call through it."""
