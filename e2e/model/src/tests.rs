use super::*;

const THREE: Failover =
    Failover { brokers: 3, decisions: 2, takeovers: 1, wipes: true, store_goes_down: false, flaw: None };

fn assert_safe(model: Failover) {
    let findings = model.check();
    println!("{model:?}: {} states", findings.states);
    assert_eq!(findings.counterexample, None);
}

#[test]
fn nothing_is_undone() {
    assert_safe(Failover { wipes: false, ..THREE });
    assert_safe(Failover { brokers: 4, decisions: 1, ..THREE });
}

#[test]
#[ignore = "it takes minutes"]
fn nothing_is_undone_within_wider_bounds() {
    assert_safe(THREE);
    assert_safe(Failover { decisions: 3, takeovers: 0, ..THREE });
    assert_safe(Failover { decisions: 1, takeovers: 2, ..THREE });
    assert_safe(Failover { brokers: 4, wipes: false, ..THREE });
}

#[test]
fn each_rule_for_safety_is_needed() {
    let sound = Failover { wipes: false, ..THREE };
    for (flaw, model) in [
        (Flaw::ChoosesOwnEpoch, sound),
        (Flaw::HalfSuffices, Failover { brokers: 4, ..sound }),
        (Flaw::VotersSkipStore, Failover { decisions: 3, ..sound }),
        (Flaw::PromisesNothing, sound),
        (Flaw::TrustsStore, sound),
        (Flaw::DoesNotCommitAgain, sound),
        (Flaw::CountsWipedBroker, THREE),
        (Flaw::ReusesPosition, sound),
        (Flaw::OverwritesLaterEpoch, sound),
        (Flaw::StoreSuffices, sound),
        (Flaw::IgnoresReplacement, sound),
        (Flaw::ForgetsFormerVoters, sound),
    ] {
        let steps = Failover { flaw: Some(flaw), ..model }.check().counterexample;
        println!("{flaw:?}: {}", steps.unwrap_or_else(|| panic!("{flaw:?} does no harm")));
    }
}

#[test]
fn each_rule_for_progress_is_needed() {
    let stalls = |flaw| Failover { decisions: 1, takeovers: 0, store_goes_down: true, flaw, ..THREE }.check().stalls;
    assert!(stalls(None).is_empty());
    assert_eq!(stalls(Some(Flaw::NoEpochInAdvance)), [STANDBY_GOES_ON]);
    assert_eq!(stalls(Some(Flaw::StopsWithoutLease)), [ACTIVE_GOES_ON]);
}
