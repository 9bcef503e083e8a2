"""A codemod that ports TorchModelV2 classes to RLModules. Its interface is the command line."""
