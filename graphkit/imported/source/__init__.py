"""Models that are traced from Python: functions, Estimators' `model_fn`s and Keras models."""
