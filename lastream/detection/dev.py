"""Temporary: constants that can be set without compiling."""

import json
import os

import numpy as np

VALUES = dict(
    indep=1.0,
    indep_model=6.0,
    tail=0.5,
    circle_play=0.09,
    hint_play=0.04,
    bias=-9.6,
    share=15.0,
    log_radius=1.1,
    log_lean=-2.85,
    log_contrast=0.37,
    off=-5.2,
    blank=0.0,
    accord=0.0,
    oval=-1.5,
    oval_from=0.08,
    oval_full=0.2,
    hidden=0.6,
    log_scatter=0.0,
    lobes=-8.0,
    free_lobes=0.5,
    rough=-1.5,
    min_cov=0.3,
    m_bias=1.5,
    m_like=1.0,
    m_out=-0.45,
    m_misfit=-0.3,
    m_free_lobes=0.8,
    m_hidden=0.7,
    m_min=0.3,
    credit=1.2,
    m_credit=1.8,
    doubt=3.0,
    near_miss=3.0,
    r_oval=30.0,
    r_blur=30.0,
    r_contrast=0.75,
    r_hint=0.6,
    look=4.0,
    aided=1.0,
    fits=32.0,
    shadow=6.0,
    quiet=1.0,
    dump=0.0,
    lean=0.42,
    whole=0.7,
    rough_lean=1.0,
)
VALUES.update(
    bias=-2.1,
    share=6.9,
    size=1.6,
    contrast=0.2,
    prominence=3.1,
    steady=1.9,
    off=-2.7,
    gap_lean=-4.9,
    oval=-1.0,
    m_least=0.0,
    r_oval=15,
    r_blur=15,
    r_contrast=0.3,
    r_hint=0.4,
)
VALUES.update(
    bias=-1.6,
    dominant=0.55,
    r_ev=0.2,
    r_cov=12,
    r_lean=2.5,
    r_level=0,
    r_oval=30,
    r_blur=30,
    r_contrast=0.75,
    r_hint=0.6,
)
VALUES.update(cover=0.85, r_model=1, clean=0.7, reach=0.55)
VALUES.update(rivalry=3)
VALUES.update(rivalry=4, oval_play=0.2)
VALUES.update(indep=3, oval=0, m_bias=2)
VALUES.update(r_lean=5, r_cov=20, quiet=0, near_miss=2, doubt=2.5, bias=-1.8)
VALUES.update(quiet=1, near_miss=3, doubt=3, bias=-1.7)
VALUES.update(lobe_gate=.5, echo=2, echo2=0)
VALUES.update(json.loads(os.environ.get("P", "{}")))
P = np.dtype([(k, np.float64) for k in VALUES])
