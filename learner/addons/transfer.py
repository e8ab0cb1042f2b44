"""Transfer: beginning with another run's weights."""

from actors.errors import InputError
from actors.files import input_path
from actors.policies.base import PolicySpec
from actors.policies.registry import make_policy
from actors.settings import Name, Settings
from learner import checkpoints
from learner.checkpoints import State

# So that the normaliser soon follows an env that looks different.
_MOST_SAMPLES = 10_000
# With less spread PPO often wrecks a cloned policy, and with more it forgets it.
_CLONING, _LEAST_CLONED_LOG_STD = ("bc", "dagger"), -1.2
_BODY = ("torso.", "value_torso.", "lstm.", "normalizer.", "model.")


class TransferSettings(Settings):
    run: Name
    freeze_torso: bool = False

    def weights_for(self, spec: PolicySpec) -> State:
        """The torso and normaliser; and the heads, if they mean the same."""
        folder = input_path(self.run) / "checkpoints"
        if not folder.is_dir():
            raise InputError(f"algorithm.transfer.run: {self.run} holds no run. Give a run folder.")
        source = checkpoints.load_newest(folder)
        theirs, own = source.weights, make_policy(spec).state_dict()

        def shapes(weights: State) -> dict[str, object]:
            return {
                k: v.shape for k, v in weights.items() if k.startswith(("torso.", "normalizer."))
            }

        keys = "network", "normalize_observations", "activation"
        if shapes(theirs) != shapes(own) or any(
            getattr(source.spec, k) != getattr(spec, k) for k in keys
        ):
            raise InputError(
                f"algorithm.transfer.run: the torso of {self.run} does not fit. Use observations "
                "of the same shape, the network section of its config.yaml, and a Q-learning "
                "algorithm only if it used one."
            )
        keys_of_heads = "actions", "head", "dueling", "lstm_size", "options"
        same_heads = all(getattr(source.spec, key) == getattr(spec, key) for key in keys_of_heads)
        weights = {
            name: tensor
            for name, tensor in theirs.items()
            if name in own and own[name].shape == tensor.shape
            if same_heads or name.startswith(_BODY)
        }
        algorithm = source.run.get("config", {}).get("algorithm", {}).get("name")
        if algorithm in _CLONING and "log_std" in weights:
            weights["log_std"] = weights["log_std"].clamp(min=_LEAST_CLONED_LOG_STD)
        for name in ("normalizer.samples", "reward_scale.samples"):
            if name in weights:
                weights[name] = weights[name].clamp(max=_MOST_SAMPLES)
        return weights
