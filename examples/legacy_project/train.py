from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models import ModelCatalog

from envs import Echo
from models.scout import Scout

ModelCatalog.register_custom_model("scout", Scout)

config = (
    PPOConfig()
    .environment(Echo)
    .rollouts(num_rollout_workers=0, num_envs_per_worker=8)
    .training(train_batch_size=800, sgd_minibatch_size=200, num_sgd_iter=4)
    .training(lr=0.01, gamma=0.5)
    .training(model={"custom_model": "scout", "custom_model_config": {"width": 32}})
    .debugging(seed=0)
)

if __name__ == "__main__":
    algo = config.build()
    for _ in range(3):
        result = algo.train()
        steps = result["timesteps_total"]
        score = result["episode_reward_mean"]
        print(f"{steps} steps: return {score:.2f}")
    algo.save("checkpoint")
