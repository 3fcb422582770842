# Texts and values are model-written and model-labelled.
- id: lab-01
  model: BloodTest
  text: |
    NORTHWICK CLINICAL LABORATORY
    Patient: Arthur Penn        Born: 9 June 1961
    Ordered by: Dr Lisa Moon
    Collected: 4 February 2025  Reported: 5 February 2025
    Fasting: yes, 12 hours

    Test          Result   Unit     Reference
    Glucose       104      mg/dL    70-99       HIGH
    Creatinine    0.92     mg/dL    0.70-1.30

    The sample arrived in good condition. Please discuss flagged results with your doctor.
  expected:
    patient_name: Arthur Penn
    collected_on: "2025-02-04"
    results:
      - {test: Glucose, value: 104, unit: mg/dL}
      - {test: Creatinine, value: 0.92, unit: mg/dL}
    fasting: true
- id: lab-02
  model: BloodTest
  text: |
    Dear Dr Shaw,

    Ferritin came back at 11.5 ng/mL, which is below our lower limit of 15. It was the only test that
    you asked for. The blood was drawn on the 22nd of October 2024 from your patient Nadia Kerr, who
    has been feeling tired since the summer. We suggest that the test be repeated around
    20 January 2025.

    Kind regards,
    Colin Webb, Biochemistry
  expected:
    patient_name: Nadia Kerr
    collected_on: "2024-10-22"
    results:
      - {test: Ferritin, value: 11.5, unit: ng/mL}
    fasting: null
- id: lab-03
  model: BloodTest
  text: |
    ** ANALYSER 2 PRINTOUT **
    PRINTED 2025-05-13 06:02
    RACK 14 POS 3 OPERATOR JB
    SODIUM      139   mmol/L  [135-145]
    POTASSIUM   4.35  mmol/L  [3.50-5.10]
    FLAGS NONE
    QC PASSED, LOT 88213
    TUBE SERUM, GOLD TOP
    FASTING N
    DRAWN 2025-05-12 23:40
    WARD 7 BED 12
    PT NAME IVY COLLINS
    PT ID 0071945
    ** END OF RECORD, TEAR HERE **
  expected:
    patient_name: IVY COLLINS
    collected_on: "2025-05-12"
    results:
      - {test: SODIUM, value: 139, unit: mmol/L}
      - {test: POTASSIUM, value: 4.35, unit: mmol/L}
    fasting: false
- id: lab-04
  model: BloodTest
  text: |
    New results for Martin Oakes are in the patient portal.

    Triglycerides
    Your value: 1.48 mmol/L (the goal is below 1.70)

    Hemoglobin
    Your value: 14.2 g/dL (the usual range is 13.5 to 17.5)

    You gave this sample on Aug 19, 2025, after fasting overnight. Nurse Emma Cole reviewed it on
    Aug 21, 2025 and wrote: "Both look fine, see you next year."
  expected:
    patient_name: Martin Oakes
    collected_on: "2025-08-19"
    results:
      - {test: Triglycerides, value: 1.48, unit: mmol/L}
      - {test: Hemoglobin, value: 14.2, unit: g/dL}
    fasting: true
- id: lab-05
  model: WaterSample
  text: |
    Clearbrook Labs - Certificate of Analysis
    Sample W-2025-014, kitchen tap, Millbrook Primary School
    Sampled Jan 20, 2025; analysed Jan 22, 2025

    | Parameter | Found | Limit |
    | pH | 7.4 | 6.5-9.5 |
    | Lead (ug/L) | 1.8 | 10 |
    | Nitrate (mg/L) | 12.6 | 50 |
    | Coliforms | not detected | none |

    Overall: PASS
  expected:
    sample_id: W-2025-014
    sampled_on: "2025-01-20"
    ph: 7.4
    nitrate: 12.6
    lead: 1.8
    coliforms_detected: false
    verdict: pass
- id: lab-06
  model: WaterSample
  text: |
    Dear Mrs Yardley,

    I am sorry to say that the water from your well has failed our test. We found coliform bacteria,
    and nitrate stood at 61.3 mg/L, against a limit of 50. The pH was normal, at 6.85. We did not test
    for lead. Please use bottled water until we visit again on 17 June 2024. The sample, W-2024-207,
    was taken on 3 June 2024.
  expected:
    sample_id: W-2024-207
    sampled_on: "2024-06-03"
    ph: 6.85
    nitrate: 61.3
    lead: null
    coliforms_detected: true
    verdict: fail
- id: lab-07
  model: WaterSample
  text: |
    bench log, old town hall, basement tap
    result = FAIL (lead over limit of 10)
    lead = 23.5 ug/L
    copper = 0.41 mg/L
    nitrate = not run, reagent out of stock
    coliforms = absent
    temp = 14.2 C
    pH = 6.1
    taken = 2025-03-27
    logged = 2025-03-28
    id = W-2025-088
    note: pipes look original, told caretaker to tape off the tap
  expected:
    sample_id: W-2025-088
    sampled_on: "2025-03-27"
    ph: 6.1
    nitrate: null
    lead: 23.5
    coliforms_detected: false
    verdict: fail
- id: lab-08
  model: WaterSample
  text: |
    NOTICE TO CAMPERS, posted 12 September 2025

    The drinking fountain is open again. A new sample, taken on the 9th of September 2025, has passed
    every check: no coliforms, lead at 0.6 ug/L, nitrate at 4.35 mg/L and a pH of 8.05. The laboratory
    lists it as W-2025-341. It replaces the earlier sample W-2025-322, whose bottle broke on the way.
  expected:
    sample_id: W-2025-341
    sampled_on: "2025-09-09"
    ph: 8.05
    nitrate: 4.35
    lead: 0.6
    coliforms_detected: false
    verdict: pass
- id: lab-09
  model: CultureReport
  text: |
    MICROBIOLOGY - FINAL REPORT
    Accession: 24118807      Patient no: 550132
    Specimen: urine, midstream
    Received 11 November 2024, reported 13 November 2024

    Culture: heavy growth of Escherichia coli

    Antibiotic        Result
    Ampicillin        Resistant
    Nitrofurantoin    Susceptible
    Trimethoprim      Resistant
    Ciprofloxacin     Susceptible

    Comment: a single organism, with no sign of contamination. Ring the duty microbiologist if symptoms persist.
  expected:
    accession_number: "24118807"
    specimen: urine
    organism: Escherichia coli
    resistant_to: [Ampicillin, Trimethoprim]
    reported_on: "2024-11-13"
    status: final
- id: lab-10
  model: CultureReport
  text: |
    Preliminary report, issued Apr 8, 2025

    The two bottles of blood drawn on Apr 6, 2025 show no growth after 48 hours. As no organism has
    been isolated, no antibiotics have been tested. Incubation continues for five days in all, and the
    final report is expected on Apr 11, 2025. When you ring extension 4410 about this culture, quote
    accession number 00572931.
  expected:
    accession_number: "00572931"
    specimen: blood
    organism: null
    resistant_to: []
    reported_on: "2025-04-08"
    status: preliminary
- id: lab-11
  model: CultureReport
  text: |
    FAX 1/1  TO: EASTMERE SURGERY  FR0M: PATH LAB
    status PRELIMINARY , further tests t0 follow
    rep0rt date 2025-07-16 | swab taken 2025-07-14
    isolate : Staphylococcus aureus ( moderate growth )
    Penicillin R  Doxycycline S  Erythromycin R
    Clindamycin R  Vancomycin S
    key : R = resistant , S = susceptible
    source : wound swab , left shin
    accession MB-25-6604
  expected:
    accession_number: MB-25-6604
    specimen: wound_swab
    organism: Staphylococcus aureus
    resistant_to: [Penicillin, Erythromycin, Clindamycin]
    reported_on: "2025-07-16"
    status: preliminary
- id: lab-12
  model: CultureReport
  text: |
    Result phoned through by the laboratory, noted by the practice nurse:

    The throat swab that we sent on 2 December 2024 grew Streptococcus pyogenes. It is resistant to
    tetracycline only; penicillin and amoxicillin are both fine. The lab says that this is the final
    report, dated today, 5 December 2024, under accession 7730418. I have left a message for the
    family on 555-0151.
  expected:
    accession_number: "7730418"
    specimen: throat_swab
    organism: Streptococcus pyogenes
    resistant_to: [tetracycline]
    reported_on: "2024-12-05"
    status: final
- id: lab-13
  model: HardwareTest
  text: |
    Reliability Lab: thermal stress report

    Unit under test
      Model: Wrenbook 14
      Serial: 004471920
      Storage: 512 GB
      Memory: 16 GB

    Run on 24 February 2025 by technician Paula Innes
      Cycles completed: 500 of 500
      Room temperature: 22.0 C
      Mean temperature: 68.9 C
      Peak temperature: 87.5 C (limit 95)

    Outcome: PASSED. No throttling or fan noise was observed.
  expected:
    device: {model: Wrenbook 14, serial_number: "004471920", memory: 16 GB}
    tested_on: "2025-02-24"
    cycles_completed: 500
    peak_temperature_c: 87.5
    passed: true
    technician: Paula Innes
- id: lab-14
  model: HardwareTest
  text: |
    [rig-3] unattended burn-in, date of test 2024-08-30
    [rig-3] target: 2,000 cycles, abort above 100.0 C
    [rig-3] cycle 600 ok, 84.1 C
    [rig-3] cycle 1,200 ok, 96.7 C
    [rig-3] ABORT: over temperature, peak 103.2 C
    [rig-3] cycles completed: 1,264
    [rig-3] verdict: FAILED
    [rig-3] memory: 512 MB, firmware: 2.4.1
    [rig-3] serial: RT-9-55018, model: Meshlet R2
    [rig-3] rig last calibrated 2024-05-02
  expected:
    device: {model: Meshlet R2, serial_number: RT-9-55018, memory: 512 MB}
    tested_on: "2024-08-30"
    cycles_completed: 1264
    peak_temperature_c: 103.2
    passed: false
    technician: null
- id: lab-15
  model: HardwareTest
  text: |
    Summary for the customer, Edith Lang

    Your tablet passed. Our technician Sam Rourke put it through 40 restart cycles on Jun 10, 2025,
    and it completed every one, never getting hotter than 41.75 C. It is a Slatepad Mini with 8 GB of
    memory and a 128 GB drive, serial number 88301576. You can collect it from Jun 12, 2025; bring
    ticket 2291.
  expected:
    device: {model: Slatepad Mini, serial_number: "88301576", memory: 8 GB}
    tested_on: "2025-06-10"
    cycles_completed: 40
    peak_temperature_c: 41.75
    passed: true
    technician: Sam Rourke
