"""The largest study that OrthoGen takes. Input past a limit is refused before it is encoded."""

MAX_STEPS = 1_000
MAX_PLAN_STEPS = 50
MAX_PLANS = 20
MAX_TREATMENT_LEVELS = 20
MAX_CATEGORY_LEVELS = 200
MAX_OUTCOMES = 16
MAX_FEATURES = 1_000
MAX_VALUES = 400_000_000  # rows x features
MAX_DRAWN_VALUES = 250_000_000  # patients x draws x outcomes, in one prediction
MIN_PATIENTS = 50
MIN_DISCLOSED = 5  # a saved model names no level, and keeps no estimate, that rests on fewer patients
