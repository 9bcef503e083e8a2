"""What DQN and SAC need around a module with memory or masks."""
