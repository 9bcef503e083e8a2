from envs import Echo
from train import config

algo = config.build()
algo.restore("checkpoint")

env, total = Echo(), 0
for seed in range(100):
    obs, info = env.reset(seed=seed)
    state, done = algo.get_policy().get_initial_state(), False
    while not done:
        action, state, _ = algo.compute_single_action(obs, state, explore=False)
        obs, reward, done, truncated, info = env.step(action)
        total += reward
print(f"mean return {total / 100:.3f}")
