# The defaults of EncoderSettings.
