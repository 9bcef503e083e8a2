"""Callbacks, acting, envs and dependency files: what a project needs beyond models and configs."""
