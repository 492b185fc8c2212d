"""The rules for arguments, each with its message, for eager calls and TorchScript alike."""
