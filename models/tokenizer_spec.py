"""A tokenizer as a checkpoint stores it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from jumpflow.models.tokenizer import Tokenizer


class TokenizerSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["char"] = "char"
    vocabulary: Annotated[tuple[str, ...], Field(min_length=1)]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        return cls(vocabulary=tokenizer.vocabulary)

    def build(self) -> Tokenizer:
        return Tokenizer(self.vocabulary)
