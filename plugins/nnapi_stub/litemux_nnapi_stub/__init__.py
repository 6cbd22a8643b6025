"""The `nnapi` backend: it checks NNAPI's options and never runs anything.

It lets one config file serve an Android app and a Python program: a list of backends moves on from it.
"""

from typing import NoReturn, Self

from pydantic import Field, model_validator

from litemux.plugin import Backend, Context, Graph, Options, Unavailable, hookimpl


class NnapiOptions(Options):
    accelerator_name: str | None = Field(default=None, min_length=1, description="The NNAPI device to use.")
    allow_fp16: bool = Field(default=False, description="Let float32 be computed in float16.")
    cache_dir: str | None = Field(default=None, min_length=1, description="The folder for compiled models.")
    model_token: str | None = Field(
        default=None, min_length=1, description="The model's name in `cache_dir`."
    )

    @model_validator(mode="after")
    def _cache_needs_both(self) -> Self:
        if (self.cache_dir is None) != (self.model_token is None):
            raise ValueError("NNAPI caches only with both cache_dir and model_token: give both or neither")
        return self


class NnapiBackend(Backend):
    name = "nnapi"
    Options = NnapiOptions

    def probe(self, options: NnapiOptions) -> NoReturn:
        raise Unavailable(
            "this is a stub: NNAPI exists only on Android, where it is deprecated since Android 15",
            fix='list another backend after it, as in ["nnapi", "xnnpack"]',
        )

    def compile(self, graph: Graph, options: NnapiOptions, context: Context) -> NoReturn:
        self.probe(options)


@hookimpl
def litemux_backends() -> list[Backend]:
    return [NnapiBackend()]
