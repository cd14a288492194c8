//! Verifying each log of an archive, against what a person knows of any of them.

use sshledger_outlets::archive::ShelvedLog;
use sshledger_replay::{Damage, Trust, archive::Survey, query::Rows};

use super::Examination;
use crate::inquiry::InquiryError;

/// One row for each log.
pub(super) fn each(shelved: &[ShelvedLog], how: &Examination, trust: &Trust, rows: &Rows) -> Result<(), InquiryError> {
    let mut surveys: Vec<Survey> = shelved.iter().map(|log| how.survey(log, trust, rows)).collect::<Result<_, _>>()?;
    let outside = hold_against_outside(&mut surveys, trust);
    for (log, survey) in shelved.iter().zip(&surveys) {
        rows.send(&survey.verify(log, trust, &mut |done, all| drop(rows.progress(done, all)))?)?;
    }
    outside?;
    // Nothing else would show that a whole gateway has been taken out.
    let is_whole = how.gateway.is_none() && surveys.iter().all(|survey| survey.damage.is_none());
    let unused = trust.keys.iter().find(|key| !surveys.iter().any(|survey| survey.has_had_key(key)));
    unused.filter(|_| is_whole).map_or(Ok(()), |key| Err(InquiryError::NotInArchive(format!("has the key {key}"))))
}

/// Each receipt and checkpoint must hold for some log. One that holds for none is damage to the logs that it is about.
pub(super) fn hold_against_outside(surveys: &mut [Survey], trust: &Trust) -> Result<(), InquiryError> {
    let receipts = trust.receipts.iter().map(|receipt| (true, format!("extends the receipt {receipt}")));
    let checkpoints = trust.checkpoints.iter().map(|note| note.lines().next().unwrap_or_default());
    let checkpoints = checkpoints.map(|origin| (false, format!("has the origin {origin} of the given checkpoint")));
    let is_alone = surveys.len() == 1;
    for (index, (is_receipt, claim)) in receipts.chain(checkpoints).enumerate() {
        if surveys.iter().any(|survey| matches!(survey.outside.get(index), Some(Ok(())))) {
            continue;
        }
        let mut is_placed = false;
        for survey in &mut *surveys {
            let Some(Err(damage)) = survey.outside.get(index) else { continue };
            if is_alone || !(is_receipt || matches!(damage, Damage::ForeignOrigin { .. })) {
                // That a witness has more events says more than that its cosignature is missing.
                survey.damage.take_if(|found| matches!(found, Damage::NotWitnessed));
                survey.damage.get_or_insert(damage.clone());
                is_placed = true;
            }
        }
        if !is_placed {
            return Err(InquiryError::NotInArchive(claim));
        }
    }
    Ok(())
}
