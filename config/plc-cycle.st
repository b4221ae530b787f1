(* A PLC's cycle for outputs.logix, in Structured Text. It was not run on a PLC: check it before you rely on it.
   Over Modbus or OPC UA the steps are the same, with one read request in place of CPS and no stamp.

   LastreamResult : DINT[64]. docs/plc.md has each field's meaning and unit.
     [0] stamp, [1] version, [2] status, [3] faults, [4] heartbeat, [5] run, [6] waiting, [7] sequence, [8] flags,
     [9] verdict, [10] reason, [11] recipe, [12] reasons, [13] age, [14] part_id, [15] frame, [16] x_px, [17] y_px,
     [18] outer_diameter_px, [19] inner_diameter_px, [20] outer_diameter_mm, [21] inner_diameter_mm,
     [22] high_reasons, [23] encoder, [24] counted, [25] passed, [26] failed, [27] unknown, [28] uncrossed, [29] late,
     [30] lost, [31] job_in_force, [32] job_asked, [33] job_state, [34] job_refusal, [35] check_state, [36] check_left,
     [37] trigger, [38] job, [39] parts, [40] class, [41] lane, [42] grade, [43] batch, [44] x_mm, [45] y_mm,
     [46] refused, [47] lane_1, [48] lane_2, [49] lane_3, [50] lane_4, [51] lane_5, [52] lane_6, [53] lane_7,
     [54] lane_8, [55] grade_1, [56] grade_2, [57] grade_3, [58] grade_4, [59] grade_5, [60] grade_6, [61] grade_7,
     [62] grade_8, [63] stamp

   LastreamCommand : DINT[6].
     [0] acknowledge, [1] encoder, [2] trigger, [3] job, [4] reset, [5] check

   Your own tags: Copy : DINT[64]; LastStamp, LastRun, LastSequence, EncoderCount, PartCount : DINT;
   Silence : FBD_TIMER; StationOk, NewPart, LetThrough : BOOL. *)

CPS(LastreamResult[0], Copy[0], 64);

(* The station is blind if it is not ready, or if it has stopped writing. *)
Silence.PRE := 500;
Silence.TimerEnable := Copy[0] = LastStamp;
TONR(Silence);
LastStamp := Copy[0];
StationOk := Copy[2].0 AND NOT Silence.DN;

LastreamCommand[1] := EncoderCount;

(* The first and last stamps are equal only if the whole copy comes from one write by the station. *)
NewPart := 0;
IF (Copy[0] = Copy[63]) AND (Copy[7] <> 0) THEN
    IF (Copy[5] <> LastRun) OR (Copy[7] <> LastSequence) THEN
        LastRun := Copy[5];
        LastSequence := Copy[7];
        NewPart := 1;
        LetThrough := Copy[8].0 AND StationOk; (* eject every part that this does not let through *)
        PartCount := Copy[23];                 (* the encoder count at the capture: track the part from there *)
    END_IF;
    LastreamCommand[0] := Copy[7];
END_IF;
