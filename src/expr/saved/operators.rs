//! The few calls that saved plans hold in another form than the registry's.
//!
//! - The start of an image chain is not among its steps. Its name and its settings are the settings of the call.
//! - Mixup, CutMix and their choice are one operator, told apart by which of two alphas it has.
//! - Files of older releases give `exif` to operators that lack it.

use crate::base::error::{Error, Result};
use crate::ops::SavedCall;
use crate::ops::options::Part;

const MIXING: &str = "mix_images";

pub(super) fn to_stored(mut call: SavedCall) -> SavedCall {
    match call.name.as_str() {
        "image" => {
            let (start, settings) = call.steps.remove(0);
            call.settings = settings.with("start", start.as_str());
        }
        "mixup" | "cutmix" | "mixup_or_cutmix" => {
            if let Some(alpha) = call.settings.remove("alpha") {
                call.settings.set(&format!("{}_alpha", call.name), alpha);
            }
            call.name = MIXING.to_owned();
        }
        _ => {}
    }
    call
}

pub(super) fn from_stored(mut call: SavedCall) -> Result<SavedCall> {
    match call.name.as_str() {
        "image" => {
            let start = call.settings.remove("start");
            let Some([Part::Word(start)]) = start.as_ref().map(|start| start.parts()) else {
                return Err(Error::data("the operator image lacks its start"));
            };
            if start == "from_array" {
                call.settings.remove("exif");
            }
            call.steps.insert(0, (start.clone(), std::mem::take(&mut call.settings)));
        }
        "audio_info" | "video_info" => _ = call.settings.remove("exif"),
        MIXING => {
            let name = match (call.settings.get("mixup_alpha"), call.settings.get("cutmix_alpha")) {
                (Some(_), Some(_)) => "mixup_or_cutmix",
                (Some(_), None) => "mixup",
                (None, _) => "cutmix",
            };
            if let Some(alpha) = call.settings.remove(&format!("{name}_alpha")) {
                call.settings.set("alpha", alpha);
            }
            call.name = name.to_owned();
        }
        _ => {}
    }
    Ok(call)
}
