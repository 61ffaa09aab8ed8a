"""A new key that can be logged."""

_SECRETS = ("api_key", "aws_secret_access_key")


class Discreet(dict[str, object]):
    """Its secrets are there for whoever asks for them by name."""

    def __repr__(self) -> str:
        return repr({name: "<hidden>" if name in _SECRETS else value for name, value in self.items()})
