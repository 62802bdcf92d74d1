"""A tokenizer as a checkpoint stores it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from jumpflow.models.smiles import Style
from jumpflow.models.subwords import Subwords
from jumpflow.models.tokenizer import Kind, Tokenizer

Piece = Annotated[str, Field(min_length=1)]


class TokenizerSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Kind = "char"
    vocabulary: Annotated[tuple[str, ...], Field(min_length=1)]
    smiles: Style | None = None
    merges: tuple[tuple[Piece, Piece], ...] = ()
    definition: str = ""  # of subwords

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        return cls(
            kind=tokenizer.kind,
            vocabulary=tokenizer.vocabulary,
            smiles=tokenizer.smiles,
            merges=tokenizer.merges,
            definition=tokenizer.definition if isinstance(tokenizer, Subwords) else "",
        )

    def build(self) -> Tokenizer:
        if self.kind == "subword":
            return Subwords.checked(self.vocabulary, self.definition)
        return Tokenizer(self.vocabulary, self.kind, self.smiles, self.merges)
