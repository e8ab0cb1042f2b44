"""Our settings by their names in Stable-Baselines3 (SB3), CleanRL and RLlib: hints, not aliases."""

from typing import NamedTuple


class Hint(NamedTuple):
    """Errors offer it, and it is one row of docs/coming-from.md."""

    ours: str  # A full dotted key, or "" if troupe has no such setting
    theirs: str  # Their names, separated by spaces
    note: str = ""  # Where the meaning differs, or what to do instead


HINTS: list[Hint] = [
    Hint("env.id", "env_id"),
    Hint("env.kwargs", "env_kwargs env_config"),
    Hint("stop.steps", "total_timesteps n_timesteps"),
    Hint("out", "tensorboard_log exp_name", "The run folder holds the logs and the checkpoints."),
    Hint("checkpoint.every_s", "save_freq", "It counts seconds, not timesteps."),
    Hint("learner.device", "device cuda num_gpus num_gpus_per_learner", "Give auto, cpu or cuda."),
    Hint("actors.count", "num_env_runners num_rollout_workers num_workers"),
    Hint("actors.envs", "n_envs num_envs num_envs_per_env_runner num_envs_per_worker",
         "It is for each actor, while n_envs and num_envs are totals."),
    Hint("network.name", "policy features_extractor_class",
         "The default is an MLP or a CNN, whichever suits the observations."),
    Hint("network.hidden", "net_arch policy_kwargs fcnet_hiddens", "Give one list of widths."),
    Hint("network.lstm", "use_lstm"),
    Hint("network.lstm_size", "lstm_hidden_size lstm_cell_size"),
    Hint("network.normalize_observations", "normalize norm_obs observation_filter"),
    Hint("algorithm.scale_rewards", "normalize norm_reward"),
    Hint("algorithm.lr", "learning_rate"),
    Hint("algorithm.lr_decay_steps", "anneal_lr lr_schedule",
         "Give the timesteps of a linear decay, and lr_final_share=0 to end at zero."),
    Hint("algorithm.max_grad_norm", "grad_clip"),
    Hint("algorithm.unroll", "n_steps num_steps rollout_fragment_length",
         "This is the rollout length of each environment, not the batch size."),
    Hint("algorithm.batch_steps", "batch_size train_batch_size train_batch_size_per_learner",
         "This is the whole batch of an update, as in CleanRL and RLlib."),
    Hint("algorithm.minibatch_steps", "batch_size minibatch_size sgd_minibatch_size",
         "This is the minibatch, which SB3's PPO calls batch_size."),
    Hint("algorithm.minibatch_steps", "num_minibatches", "Divide batch_steps by that number."),
    Hint("algorithm.epochs", "n_epochs update_epochs num_epochs num_sgd_iter"),
    Hint("algorithm.clip", "clip_range clip_coef clip_param"),
    Hint("algorithm.gae_lambda", "lambda lambda_"),
    Hint("algorithm.entropy_weight", "ent_coef entropy_coeff"),
    Hint("algorithm.value_weight", "vf_coef vf_loss_coeff",
         "Our value loss is half the squared error, so double a value from SB3 or RLlib's PPO."),
    Hint("algorithm.normalize_advantages", "normalize_advantage norm_adv",
         "It normalises over the whole batch, not over each minibatch."),
    Hint("replay.capacity", "buffer_size replay_buffer_config"),
    Hint("replay.min_size", "learning_starts num_steps_sampled_before_learning_starts"),
    Hint("algorithm.batch_size", "train_batch_size train_batch_size_per_learner"),
    Hint("algorithm.samples_per_insert", "train_freq gradient_steps train_frequency",
         "Give batch_size times the gradient steps for each timestep."),
    Hint("algorithm.samples_per_insert", "training_intensity"),
    Hint("algorithm.target_every",
         "target_update_interval target_network_frequency target_network_update_freq",
         "It counts gradient steps, not timesteps."),
    Hint("algorithm.n_step", "n_steps", "This is what n_steps means in SB3's DQN."),
    Hint("algorithm.epsilon_start", "exploration_initial_eps start_e initial_epsilon epsilon"),
    Hint("algorithm.epsilon_end", "exploration_final_eps end_e final_epsilon"),
    Hint("algorithm.epsilon_decay_steps", "exploration_fraction epsilon_timesteps",
         "It counts timesteps, so multiply a fraction by the length of the run."),
    Hint("algorithm.prioritized", "prioritized_replay"),
    Hint("algorithm.priority_alpha", "prioritized_replay_alpha alpha"),
    Hint("algorithm.beta_start", "prioritized_replay_beta beta", "beta_steps=null keeps it fixed."),
    Hint("algorithm.error_clip", "td_error_loss_fn", "Give 1 for Huber's loss, or null for MSE."),
    Hint("", "clip_range_vf clip_vloss vf_clip_param", "The value loss is never clipped."),
    Hint("", "target_kl kl_target kl_coeff use_kl_loss",
         "There is no KL limit or penalty, so lower epochs or lr if approx_kl is high."),
    Hint("", "use_sde sde_sample_freq", "There is no state-dependent exploration."),
    Hint("", "use_rms_prop rms_prop_eps opt_type", "Only dqn and apex can replace Adam."),
    Hint("", "vtrace vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold",
         "impala always uses V-trace, with both clips at 1."),
    Hint("", "tau", "The target network is copied whole, every target_every gradient steps."),
    Hint("", "num_atoms noisy", "There is no distributional Q-learning, and no noisy network."),
    Hint("", "activation_fn fcnet_activation", "Name a network of your own in network.name."),
    Hint("", "eval_freq evaluation_interval", "Run troupe eval, during training or after it."),
]  # fmt: skip
