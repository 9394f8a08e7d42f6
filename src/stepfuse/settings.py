"""The switches that the command line and `stepfuse.enable` set."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    enabled: bool = False  # Hooks stay installed, so each tests this on every call.
    # For `why`: eager code is traced and datasets are read, but TensorFlow goes on running them.
    rehearses: bool = False
    always: bool = False  # Compile at the first call, hot or not.
    verify: bool = False
    explain: bool = False
    verifies_plans: bool = False  # The compiler checks its own plans, as in the tests.
    main_module: str | None = None  # What `stepfuse run -m` names.
    self_test: bool = False  # This process is trying a TensorFlow that we have not tested.
    traces_eager_code: bool = True  # False if Keras keeps its state where we cannot see it.
    device: str = "auto"  # Or "cpu" or "gpu".

    @property
    def looks_on(self) -> bool:
        return self.enabled or self.rehearses


settings = Settings()
