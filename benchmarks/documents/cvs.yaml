# Texts and values are model-written and model-labelled.
- id: cv-01
  model: Candidate
  text: |
    Maya Thornton
    Westhaven | maya.t@example.com | 555-0134

    PROFILE
    Backend developer with 8 years of experience, the last 3 of them at a payments company. Happiest
    when a slow report becomes a fast one.

    SKILLS
    - Python
    - PostgreSQL
    - Docker
    - Kafka

    INTERESTS
    Sea kayaking, choir, board games

    REFERENCES
    Available from my former manager, Paul Dean (pdean@example.com).
  expected:
    name: Maya Thornton
    email: maya.t@example.com
    phone: "555-0134"
    city: Westhaven
    years_of_experience: 8
    skills: [Python, PostgreSQL, Docker, Kafka]
- id: cv-02
  model: Candidate
  text: |
    About me

    I grew up in Stonebury, but home is now Millbrook, where I live with two dogs and far too much
    timber. I have worked in the building trade for twelve years, on everything from garden sheds to a
    village hall. My skills are joinery, roofing and tiling. I am usually up a ladder, so e-mail is
    the only way to reach me: owen.builds@example.com.

    Owen Garrick
  expected:
    name: Owen Garrick
    email: owen.builds@example.com
    phone: null
    city: Millbrook
    years_of_experience: 12
    skills: [joinery, roofing, tiling]
- id: cv-03
  model: Candidate
  text: |
    CANDIDATE SHEET - Larkspur Staffing (office line 555-0101)

    Skills          | Payroll; Bookkeeping; Excel
    Experience      | 5 years
    Age             | 31
    Notice period   | 4 weeks
    Lives in        | Eastmere
    Candidate phone | (555) 0156
    Candidate mail  | f.noor@example.com
    Name            | Farah Noor
    Consultant      | Dave Kemp

    Remarks: punctual and well prepared; would like a smaller firm than her present one.
  expected:
    name: Farah Noor
    email: f.noor@example.com
    phone: "(555) 0156"
    city: Eastmere
    years_of_experience: 5
    skills: [Payroll, Bookkeeping, Excel]
- id: cv-04
  model: Candidate
  text: |
    hello! i'm Kit Alder, and i make things move on screens.

    // skills
    Animation / Storyboarding / Typography / Blender

    // so far
    2 years of experience, 14 finished films, 1 festival prize (won in Westhaven, still on the shelf)

    // where
    based in Northwick, happy to take a train

    // say hi
    5550129 or kit@example.com, any day but sunday
  expected:
    name: Kit Alder
    email: kit@example.com
    phone: "5550129"
    city: Northwick
    years_of_experience: 2
    skills: [Animation, Storyboarding, Typography, Blender]
- id: cv-05
  model: Resume
  text: |
    Daniel Voss
    https://voss.example.com

    EXPERIENCE

    Data Engineer, Cloudberry Hosting (2021 - present)
    * Moved 40 nightly jobs to a streaming pipeline
    * Cut the storage bill by a third in 2023

    Analyst, Brightvale Power (2017 - 2021)
    * Built the demand forecast used by the trading desk
    * Trained six colleagues in SQL

    EDUCATION
    BSc Statistics, Northwick University, 2016
  expected:
    name: Daniel Voss
    jobs:
      - {employer: Cloudberry Hosting, title: Data Engineer, start_year: 2021, end_year: null}
      - {employer: Brightvale Power, title: Analyst, start_year: 2017, end_year: 2021}
    website: https://voss.example.com
- id: cv-06
  model: Resume
  text: |
    Short biography

    After leaving catering college in 2009, Rosa Medina travelled for two years. In 2011 she joined
    Copper Kettle Cafe as Pastry Chef, and stayed until 2018. From 2019 she was Head Baker at
    Golden Crust, where her sourdough won a regional medal in 2022. She left when the shop closed in
    2024, and is now looking for a new kitchen.
  expected:
    name: Rosa Medina
    jobs:
      - {employer: Copper Kettle Cafe, title: Pastry Chef, start_year: 2011, end_year: 2018}
      - {employer: Golden Crust, title: Head Baker, start_year: 2019, end_year: 2024}
    website: null
- id: cv-07
  model: Resume
  text: |
    CURRICULUM VITAE (updated March 2025)

    From   To     Role              Organisation
    ----   ----   ---------------   ---------------
    2015   now    Fleet Manager     Redwing Freight

    Responsible for 62 lorries, their drivers and a workshop. Introduced route planning software in
    2019, which saved 11% of fuel. Holder of a heavy goods licence since 2008 and a first aid
    certificate since 2020.

    Personal details
    Name: Henrik Stroud
    Personal site: stroud.example.com
  expected:
    name: Henrik Stroud
    jobs:
      - {employer: Redwing Freight, title: Fleet Manager, start_year: 2015, end_year: null}
    website: stroud.example.com
- id: cv-08
  model: Resume
  text: |
    Profile export, page 1 of 1
    Amara Bright
    312 connections
    Experience
    Paper Heron Books
    Editor
    Sep 2022 - Present
    Commissions twelve titles a year, mostly on nature and travel.
    Eastmere Gazette
    Reporter
    Jan 2016 - Aug 2022
    Covered the courts, the council and one escaped llama.
    Contact
    amara@example.com (e-mail)
    www.example.com/amara (portfolio)
    Member since 2014
  expected:
    name: Amara Bright
    jobs:
      - {employer: Paper Heron Books, title: Editor, start_year: 2022, end_year: null}
      - {employer: Eastmere Gazette, title: Reporter, start_year: 2016, end_year: 2022}
    website: www.example.com/amara
- id: cv-09
  model: Graduate
  text: |
    Lena Fischer
    lena.f@example.com

    Education
    2022-2024  MSc in Marine Biology, Westhaven University, GPA 3.85
    2019-2022  BSc in Zoology, Millbrook College, GPA 3.60

    Thesis
    How harbour noise changes the feeding of young seals

    Field work
    Six weeks aboard a survey vessel in 2023, counting seabirds and sampling plankton

    Languages
    German, English, Norwegian

    Other
    Diving certificate, small boat licence
  expected:
    name: Lena Fischer
    highest_education:
      institution: Westhaven University
      degree: master
      subject: Marine Biology
      graduation_year: 2024
      gpa: 3.85
    languages: [German, English, Norwegian]
- id: cv-10
  model: Graduate
  text: |
    Tomas Ibarra speaks Spanish and Portuguese, and writes his simulations in Fortran. He came to
    the Stonebury Institute of Technology in 2016, with a master's degree in Physics from Eastmere
    College, and was awarded his PhD in Fluid Dynamics by the institute in 2020. He has since published
    nine papers, and is seeking a research post in wind energy.
  expected:
    name: Tomas Ibarra
    highest_education:
      institution: Stonebury Institute of Technology
      degree: doctorate
      subject: Fluid Dynamics
      graduation_year: 2020
      gpa: null
    languages: [Spanish, Portuguese]
- id: cv-11
  model: Graduate
  text: |
    GRADUATE SCHEME - CV SUMMARY FORM

    1. Languages spoken: Korean
    2. GPA (out of 4.0): 3.4
    3. Year of enrolment: 2021
    4. Year of graduation: 2025
    5. Subject: Economics
    6. Qualification: Bachelor of Arts
    7. Awarded by: Northwick University
    8. Secondary school: Alder Park High, left 2020
    9. Activities: treasurer of the chess society, volunteer tutor
    10. Full name: Jin Seo
  expected:
    name: Jin Seo
    highest_education:
      institution: Northwick University
      degree: bachelor
      subject: Economics
      graduation_year: 2025
      gpa: 3.4
    languages: [Korean]
- id: cv-12
  model: Graduate
  text: |
    Hi, I'm Noah Adeyemi! I finished my bachelor's in Nursing at Millbrook College in 2023, with a GPA
    of 3.72, after placements on a children's ward and in a rural clinic. I'm thinking about a master's
    in 2027, but first I want more time with patients. I can talk to them in English, Yoruba and French,
    and I don't mind night shifts.
  expected:
    name: Noah Adeyemi
    highest_education:
      institution: Millbrook College
      degree: bachelor
      subject: Nursing
      graduation_year: 2023
      gpa: 3.72
    languages: [English, Yoruba, French]
- id: cv-13
  model: Applicant
  text: |
    12 March 2025

    Dear Ms Harlow,

    Please find my CV below, in application for the post of Product Manager. I am at present a Business
    Analyst at Boxwell, earning $68,000, and am looking for $82,500 a year. I would prefer hybrid work,
    and would gladly move to another city for the role. My notice period lets me start on 1 May 2025.

    Yours sincerely,
    Isabel Crane
  expected:
    full_name: Isabel Crane
    position: Product Manager
    available_from: "2025-05-01"
    expected_salary: 82500
    work_mode: hybrid
    willing_to_relocate: true
- id: cv-14
  model: Applicant
  text: |
    CV cover sheet, received 2024-10-02

    - Relocation: no, has children at school
    - Preference: fully remote
    - Earliest start: 2025-01-06
    - Salary: did not want to name a figure yet
    - Background: seven years as a Support Agent, then two as a Team Lead
    - Applying for: Technical Writer
    - Applicant: George Tamm
    - Referred by: Mina Park
  expected:
    full_name: George Tamm
    position: Technical Writer
    available_from: "2025-01-06"
    expected_salary: null
    work_mode: remote
    willing_to_relocate: false
- id: cv-15
  model: Applicant
  text: |
    Bea Sandoval

    OBJECTIVE
    To join your team as Laboratory Technician. I want to work on site every day, at the bench.

    HISTORY
    Research Assistant at Clearbrook Labs, on a contract that ends Aug 15, 2025. Prepared about 200
    samples a week and looked after the calibration records.

    TERMS
    Expected salary: 46,750.00 per year
    Available from Sep 8, 2025
  expected:
    full_name: Bea Sandoval
    position: Laboratory Technician
    available_from: "2025-09-08"
    expected_salary: 46750
    work_mode: onsite
    willing_to_relocate: null
