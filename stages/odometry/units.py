"""The units of the trajectory metrics, by name."""

UNITS = {
    "t_rel": "% of distance",
    "r_rel": "degrees per 100 m",
    "ate": "m",
    "translation_m": "m per frame",
    "rotation_deg": "degrees per frame",
}
